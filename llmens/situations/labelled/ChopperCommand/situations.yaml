situations:
  - name: patrol
    description: >-
      No enemy aircraft (white helicopter or dark blue jet) is over the desert, no bomb is close to the player's
      yellow helicopter, and it is intact. The scanner does not count. The player has to fly on to find the enemy.
  - name: attack
    description: >-
      An enemy aircraft is in view, even in part, but no enemy aircraft or bomb is within a quarter of the screen's
      width of the player's helicopter, which is intact. There is room to line up and fire.
  - name: danger
    description: >-
      An enemy aircraft or a bomb (a small yellow dot) is within a quarter of the screen's width (40 pixels) of the
      player's helicopter, centre to centre, or the helicopter has just been destroyed. The player has to dodge.
