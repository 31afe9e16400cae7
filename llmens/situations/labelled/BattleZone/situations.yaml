situations:
  - name: exploration
    description: >-
      The landscape shows no enemy vehicle and no white shell. Dots on the radar do not count.
      The player has to turn or drive to find a target.
  - name: combat
    description: >-
      An enemy tank, fighter or saucer, or its explosion, is in the landscape, and no white shell is.
      The player can aim and fire.
  - name: evasion
    description: >-
      The player is under fire: a white shell, a small bright dot, is in the landscape, or a hit has
      scrambled the whole view into stripes.
