# Positions are in pixels of the 160 x 210 frame, from its top left corner to a sprite's centre.
observation: {kind: atari, size: 128}
variables:
  player_x: {value: "state[10] - 9", range: [0, 160], description: "Of Ms. Pac-Man, from the left."}
  player_y: {value: "state[16] + 6", range: [8, 164], description: "Of Ms. Pac-Man, from the top."}
  orange_x: {value: "state[6] - 9", range: [0, 160], description: "Of the orange ghost."}
  orange_y: {value: "state[12] + 6", range: [8, 164], description: "Of the orange ghost."}
  cyan_x: {value: "state[7] - 9", range: [0, 160], description: "Of the cyan ghost."}
  cyan_y: {value: "state[13] + 6", range: [8, 164], description: "Of the cyan ghost."}
  pink_x: {value: "state[8] - 9", range: [0, 160], description: "Of the pink ghost."}
  pink_y: {value: "state[14] + 6", range: [8, 164], description: "Of the pink ghost."}
  red_x: {value: "state[9] - 9", range: [0, 160], description: "Of the red ghost."}
  red_y: {value: "state[15] + 6", range: [8, 164], description: "Of the red ghost."}
  orange_distance:
    value: >-
      sqrt((orange_x - player_x) * (orange_x - player_x) + (orange_y - player_y) * (orange_y - player_y))
      + 1000 * (66 < orange_x < 92 and 62 < orange_y < 98)
    range: [0, 220]
    description: From her to the orange ghost in a straight line; over 1000 while it is in the central pen.
  cyan_distance:
    value: >-
      sqrt((cyan_x - player_x) * (cyan_x - player_x) + (cyan_y - player_y) * (cyan_y - player_y))
      + 1000 * (66 < cyan_x < 92 and 62 < cyan_y < 98)
    range: [0, 220]
    description: From her to the cyan ghost in a straight line; over 1000 while it is in the central pen.
  pink_distance:
    value: >-
      sqrt((pink_x - player_x) * (pink_x - player_x) + (pink_y - player_y) * (pink_y - player_y))
      + 1000 * (66 < pink_x < 92 and 62 < pink_y < 98)
    range: [0, 220]
    description: From her to the pink ghost in a straight line; over 1000 while it is in the central pen.
  red_distance:
    value: >-
      sqrt((red_x - player_x) * (red_x - player_x) + (red_y - player_y) * (red_y - player_y))
      + 1000 * (66 < red_x < 92 and 62 < red_y < 98)
    range: [0, 220]
    description: From her to the red ghost in a straight line; over 1000 while it is in the central pen.
  ghost_distance:
    value: min(orange_distance, cyan_distance, pink_distance, red_distance)
    range: [0, 220]
    description: To the nearest ghost outside the pen.
  edible_ghosts:
    value: (state[1] >= 128) + (state[2] >= 128) + (state[3] >= 128) + (state[4] >= 128)
    range: [0, 4]
    description: How many ghosts are blue or flashing after a power pill.
  pellets_eaten: {value: "state[119]", range: [0, 154], description: "In this maze."}
  spare_lives: {value: "state[123] % 16", range: [0, 3], description: "Besides the one being played."}
situations:
  foraging:
    description: No ghost is edible, and none outside the pen is within a quarter of the screen's width.
    when: edible_ghosts == 0 and ghost_distance > 40
  danger:
    description: No ghost is edible, and one outside the pen is within a quarter of the screen's width.
    when: edible_ghosts == 0 and ghost_distance <= 40
  hunting:
    description: At least one ghost is edible after a power pill.
    when: edible_ghosts > 0
