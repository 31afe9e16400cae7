situations:
  - name: advance
    description: >-
      No knife thrower or knife is in view, and no henchman (purple shirt) is within a fifth of the screen's width
      of the player, centre to centre. There is room to walk on.
  - name: close combat
    description: >-
      No knife thrower or knife is in view, and a henchman (purple shirt) is within a fifth of the screen's width
      of the player, centre to centre, or holds him. The player has to strike or shake him off.
  - name: knife thrower
    description: >-
      A knife thrower (in white, with a headband) or a flying knife is in view, at any distance. The player has to
      duck or jump the knives and close in.
