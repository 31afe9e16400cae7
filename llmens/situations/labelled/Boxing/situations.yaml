situations:
  - name: in reach
    description: >-
      Across the ring, the boxers' heads are at most 30 pixels apart (an outstretched arm, just under a third of
      the ring's width), and one head is at most half a boxer's height (24 pixels) above the other. A punch can land.
  - name: out of line
    description: >-
      Across the ring, the heads are at most 30 pixels apart, but one is more than half a boxer's height above the
      other. The player has to move up or down before a punch can land.
  - name: apart
    description: >-
      Across the ring, the heads are more than 30 pixels apart, whatever their heights. The player has to close in.
