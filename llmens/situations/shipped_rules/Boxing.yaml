observation: {kind: atari, size: 128}
variables:
  player_x: {value: "state[32]", range: [30, 109], description: "Of the white boxer, in pixels; grows to the right."}
  player_y: {value: "state[34]", range: [1, 89], description: "Of the white boxer, in pixels; grows downwards."}
  enemy_x: {value: "state[33]", range: [30, 109], description: "Of the black boxer."}
  enemy_y: {value: "state[35]", range: [1, 89], description: "Of the black boxer."}
  gap_x: {value: "abs(player_x - enemy_x)", range: [0, 79], description: "Between the boxers. Punches land from up to 30."}
  gap_y: {value: "abs(player_y - enemy_y)", range: [0, 88], description: "Between the boxers. Punches land from up to 24."}
  # The scores are stored as two decimal digits, four bits each.
  player_score: {value: "state[18] // 16 * 10 + state[18] % 16", range: [0, 99], description: "Of the white boxer."}
  enemy_score: {value: "state[19] // 16 * 10 + state[19] % 16", range: [0, 99], description: "Of the black boxer."}
situations:
  in reach:
    description: The boxers are about level and close enough to land a punch.
    when: gap_x <= 30 and gap_y <= 24
  out of line:
    description: The boxers are close across the ring, but one is too far above the other to be hit.
    when: gap_x <= 30
  apart:
    description: The boxers are too far apart across the ring to reach each other.
    when: otherwise
