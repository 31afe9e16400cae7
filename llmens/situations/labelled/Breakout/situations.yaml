situations:
  - name: serve
    description: >-
      No ball can be seen. The player has to press fire to serve one.
  - name: ball far
    description: >-
      The ball is among or above the bricks, or in the upper half of the gap between the lowest row of bricks
      and the paddle. There is time to take up a position.
  - name: ball near
    description: >-
      The ball is in the lower half of the gap between the lowest row of bricks and the paddle, or beside or
      below the paddle. The paddle has to be under it now.
