situations:
  - name: seek
    description: >-
      The cannon is intact, and neither a demon nor a demon's shot is within an eighth of the screen's width
      (20 pixels) to its left or right, at any height. The player has to move under a demon, or wait for one.
  - name: attack
    description: >-
      The middle of a fully formed demon is within an eighth of the screen's width to the left or right of the
      cannon, at any height, but no demon's shot is, and the cannon is intact. The player can aim and fire.
  - name: dodge
    description: >-
      A demon's shot (short orange dashes) is within an eighth of the screen's width to the left or right of the
      cannon, at any height, or the cannon has just been destroyed. The player has to get out of the way.
