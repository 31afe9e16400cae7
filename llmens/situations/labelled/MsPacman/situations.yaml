situations:
  - name: foraging
    description: >-
      No ghost is edible, and no ghost outside the central pen is within a quarter of the screen's width of
      Ms. Pac-Man, in a straight line. She is free to eat pellets.
  - name: danger
    description: >-
      No ghost is edible, and a red, pink, cyan or orange ghost outside the central pen is within a quarter of
      the screen's width of Ms. Pac-Man, in a straight line, whatever walls lie between.
  - name: hunting
    description: >-
      At least one ghost is edible: light blue, or flashing white, after a power pill.
