situations:
  - name: reach
    description: >-
      There is no danger, and the climber hangs at full length with neither hand raised to his head or above it.
      The player has to reach up for the next ledge.
  - name: pull
    description: >-
      There is no danger, and the climber has one or both hands raised to his head or above it, or is crouched with
      both legs drawn up. The player has to pull him up.
  - name: danger
    description: >-
      Anywhere across the building, a window is partly or wholly shut (blue instead of black) in the row at the
      climber's chest or in either of the two rows above it; or a falling object is at that height; or the climber
      is falling. The player has to watch where he holds on.
