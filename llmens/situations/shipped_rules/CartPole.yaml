observation: {kind: vector, size: 4}
variables:
  position: {value: "state[0]", range: [-2.4, 2.4], description: "Of the cart; positive is right of the centre."}
  velocity: {value: "state[1]", range: [-3, 3], description: "Of the cart; positive is to the right."}
  angle: {value: "state[2]", range: [-0.21, 0.21], description: "Of the pole from upright, in radians; positive leans right."}
  spin: {value: "state[3]", range: [-3, 3], description: "Of the pole, in radians a second; positive turns it to the right."}
situations:
  falling left:
    description: The pole leans left and is turning further left.
    when: angle < 0 and spin < 0
  recovering from the left:
    description: The pole leans left and is turning back towards upright.
    when: angle < 0 and spin >= 0
  recovering from the right:
    description: The pole leans right and is turning back towards upright.
    when: angle >= 0 and spin < 0
  falling right:
    description: The pole leans right and is turning further right.
    when: angle >= 0 and spin >= 0
