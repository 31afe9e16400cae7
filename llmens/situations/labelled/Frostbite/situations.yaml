situations:
  - name: on shore
    description: >-
      The player's feet are on or over the grey shore, above the black line where the sea begins. He has to
      time a jump down to the first row of floes, or walk to the igloo if it is finished.
  - name: on the ice
    description: >-
      The player is seen whole, with his feet below the shoreline: standing on a floe or in a jump over the
      sea. He has to pick the next floe and keep clear of the birds and the edges.
  - name: sinking
    description: >-
      The player is in the sea with his legs or more under water, or cannot be seen at all. A life is being
      lost, and no action helps.
