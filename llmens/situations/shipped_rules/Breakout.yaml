# Positions are in pixels of the 160 x 210 frame, from its top left corner to a sprite's centre.
observation: {kind: atari, size: 128}
variables:
  ball_x: {value: "state[99] - 48", range: [8, 152], description: "From the left, while the ball is in play."}
  ball_y: {value: "state[101] + 11", range: [32, 196], description: "From the top. The bricks span 57 to 93; the paddle is at 190."}
  ball_in_play: {value: "0 < state[101] < 187", range: [0, 1], description: "0 until the ball is served, and once it is lost."}
  ball_falling: {value: "0 < state[103] < 128", range: [0, 1], description: "1 while it moves down the screen."}
  paddle_x: {value: "state[72] - 39", range: [16, 152], description: "From the left. The paddle is 16 wide."}
  lives: {value: "state[57]", range: [0, 5], description: "Balls left, the one in play included."}
situations:
  serve:
    description: No ball is in play; the player has to serve one.
    when: not ball_in_play
  ball far:
    description: The ball is nearer to the bricks than to the paddle.
    when: ball_y < 141
  ball near:
    description: The ball is nearer to the paddle than to the bricks.
    when: otherwise
