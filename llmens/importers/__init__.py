"""Making members of other tools' files and live models, and checking that they play as they were trained."""
