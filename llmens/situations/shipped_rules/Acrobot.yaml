observation: {kind: vector, size: 6}
variables:
  upper_cos: {value: "state[0]", range: [-1, 1], description: "Cosine of the upper link's angle; 1 hangs straight down."}
  upper_sin: {value: "state[1]", range: [-1, 1], description: "Sine of the upper link's angle; positive points right."}
  elbow_cos: {value: "state[2]", range: [-1, 1], description: "Cosine of the angle between the links; 1 is straight."}
  elbow_sin: {value: "state[3]", range: [-1, 1], description: "Sine of the angle between the links."}
  upper_spin: {value: "state[4]", range: [-12.6, 12.6], description: "Of the upper link, in radians a second; positive is anticlockwise."}
  elbow_spin: {value: "state[5]", range: [-28.3, 28.3], description: "Of the lower link about the elbow; positive is anticlockwise."}
  tip_height:
    value: -upper_cos - (upper_cos * elbow_cos - upper_sin * elbow_sin)
    range: [-2, 2]
    description: Of the free end above the pivot, in link lengths; the goal is 1.
situations:
  hanging:
    description: The free end is near its lowest point.
    when: tip_height < -1.5
  swinging:
    description: The free end has risen, but is still below the pivot.
    when: tip_height < 0
  near the goal:
    description: The free end is above the pivot.
    when: otherwise
