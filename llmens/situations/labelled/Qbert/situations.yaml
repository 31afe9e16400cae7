situations:
  - name: out of play
    description: >-
      The orange Q*bert cannot be seen, or less than half of him shows, at the top edge of the screen or behind the
      cubes. He has fallen or is yet to appear, and moves do nothing.
  - name: colouring
    description: >-
      At least half of Q*bert can be seen, and no purple ball, red ball or snake is in view. He is free to hop to
      the cubes that still need their colour.
  - name: enemy about
    description: >-
      At least half of Q*bert can be seen, and so can a purple ball, a red ball or the snake, at any distance. He
      has to keep out of its way.
