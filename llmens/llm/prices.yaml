# US dollars for a million tokens, and the tokens that one low-detail image counts as.
# Prices change: `llm.price` in params.yaml takes the place of an entry here.
gpt-4o-mini: {input: 0.15, output: 0.60, image_tokens: 2833}
gpt-4o: {input: 2.50, output: 10.00, image_tokens: 85}
gpt-4.1: {input: 2.00, output: 8.00, image_tokens: 85}
