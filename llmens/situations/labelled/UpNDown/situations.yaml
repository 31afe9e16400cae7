situations:
  - name: no buggy
    description: >-
      The player's white buggy cannot be seen, or only its explosion or fragments can. It has crashed or is yet to
      appear, and there is nothing to steer.
  - name: open road
    description: >-
      The white buggy can be seen, and no other vehicle is within a fifth of the screen's width (two buggy widths)
      of it, centre to centre. It is free to drive on for flags.
  - name: close traffic
    description: >-
      The white buggy can be seen, and another vehicle is within a fifth of the screen's width (two buggy widths)
      of it, centre to centre. It has to jump on that vehicle or keep away.
