situations:
  - name: ground closed
    description: >-
      No shaft reaches the surface, and the gopher is on all fours in the bottom tunnel or out of sight. The
      carrots are safe for now, and there is time to take up a position.
  - name: hole open
    description: >-
      At least one shaft reaches all the way up to the grass, and the gopher is on all fours in the bottom
      tunnel or out of sight. The farmer has to get to the hole and fill it.
  - name: gopher up
    description: >-
      The gopher stands upright in or under a shaft, looks out of a hole, or is out on the grass. The farmer
      has to hit it or block it before it takes a carrot.
