# What a user would tell the model of each task of controllers.py. It sees nothing else of their code.
crane:
  description: >-
    A gantry crane's trolley runs along a rail, with a load hanging below it on a rope. It must bring the load to a
    target and hold it still there. The action is the drive's force, from -1 (full left) to 1 (full right), five times
    a second. The drive responds with a short lag, the rope's length and the load's mass differ between jobs, and gusts
    push the load. Each step pays 1 if the load is within 10 cm of the target and nearly at rest, and costs a little for
    its distance, its swing and the force. Running into an end of the rail, 8 m from the middle, costs 150 and ends the
    job. Otherwise it ends after 100 steps.
  variables:
    to_target: Metres from the trolley to the target. Positive if the target is to the right.
    speed: Of the trolley, in metres a second. Positive is to the right.
    angle: Of the rope from the vertical, in radians. Positive if the load is to the right of the trolley.
    spin: The rate of that angle, in radians a second.
    rope: Its length in metres.
    position: Of the trolley, in metres from the middle of the rail.
battery:
  description: >-
    A house has solar panels and a battery of 10 kWh, and buys electricity at a price that changes every hour. It is
    lowest at night and highest in the evening, with a smaller morning peak and occasional spikes. Exported electricity
    earns only 30% of the price. Once an hour, the action sets the battery's power, from -1 (discharge at 4 kW) to 1
    (charge at 4 kW). About 6% is lost each way, and wear costs 1.5 cents a kWh each way. The reward is the money saved
    in that hour, compared with having no battery. An episode is three days.
  variables:
    hour: Of the day, from 0 to 23.
    stored: The energy in the battery, in kWh.
    price: Of a kWh in this hour.
    solar: The panels' power in this hour, in kW.
    load: The house's use in this hour, in kW.
shop:
  description: >-
    A shop sells a fresh food that keeps for three days on the shelf, and sells the oldest first. Each morning the
    action orders 0 to 8 cases of 6 units, which are on the shelf two mornings later. A unit costs 1.20 and sells for
    2.50, a delivery costs 4, and each customer who finds the shelf empty costs 0.50 in goodwill. Demand is about 17
    units a day. It is highest on Friday and Saturday and lowest on Sunday, drifts over the weeks, and is far higher on
    days with a promotion. The reward is the day's profit. An episode is eight weeks.
  variables:
    old: Units that are thrown away tonight if unsold.
    middle: Units that keep until tomorrow night.
    fresh: Units that arrived this morning.
    arriving: Units that arrive tomorrow morning.
    weekday: 0 is Monday, and 6 is Sunday.
    recent_demand: A moving average of daily demand, over about a week.
    promotion_tomorrow: 1 if there is one tomorrow, else 0.
    promotion_after: 1 if there is one on the day after tomorrow, else 0.
flappy_bird:
  description: >-
    Flappy Bird. The bird flies through the gaps in pairs of pipes, which scroll in from the right. Action 0 lets it
    fall, and action 1 flaps. Each step pays 0.1 and each pipe 1. Touching a pipe or the ground costs 1 and ends the
    episode, which otherwise ends after 500 steps. Positions are shares of the screen, measured from its left and its
    top, so a larger y is lower. The bird stays at x = 0.2, and is 0.12 wide and 0.047 high. A pipe is 0.18 wide.
  variables:
    first_x: The left edge of the leftmost pipe, which the bird may have passed already.
    first_top: The y of the top of its gap.
    first_bottom: The y of the bottom of its gap.
    second_x: The left edge of the next pipe. A pipe that is not on the screen yet has x = 1 and a gap from 0 to 1.
    second_top: The y of the top of its gap.
    second_bottom: The y of the bottom of its gap.
    third_x: The left edge of the pipe after that.
    third_top: The y of the top of its gap.
    third_bottom: The y of the bottom of its gap.
    y: Of the bird's top edge.
    fall_speed: Of the bird. Positive is downwards.
    tilt: Of the bird's picture.
reacher:
  description: >-
    A flat robot arm with two links, of 0.1 m and 0.11 m, must bring its fingertip to a target. The action is the torque
    at the shoulder and at the elbow, each from -1 to 1, fifty times a second. Each step costs the fingertip's distance
    from the target in metres, plus the sum of the squared torques. An episode has 50 steps.
  variables:
    cos_shoulder: The cosine of the first link's angle.
    cos_elbow: The cosine of the second link's angle to the first.
    sin_shoulder: The sine of the first link's angle.
    sin_elbow: The sine of the second link's angle to the first.
    target_x: In metres from the shoulder.
    target_y: In metres from the shoulder.
    shoulder_speed: In radians a second.
    elbow_speed: In radians a second.
    miss_x: The fingertip's x less the target's.
    miss_y: The fingertip's y less the target's.
maze:
  description: >-
    A ball rolls in a U-shaped maze of 3 by 3 cells, each 1 m wide, whose centre is at (0, 0). A wall fills the middle
    cell and the one to its left, so the top and bottom corridors are joined only on the right. The action is the force
    on the ball along x and along y, each from -1 to 1. The ball and the goal start in random cells. Each step pays 1 if
    the ball is within 0.45 m of the goal. An episode has 300 steps.
  variables:
    x: {value: "state[4]", description: Of the ball.}
    y: {value: "state[5]", description: Of the ball.}
    x_speed: {value: "state[6]", description: In metres a second.}
    y_speed: {value: "state[7]", description: In metres a second.}
    goal_x: {value: "state[2]", description: Of the goal.}
    goal_y: {value: "state[3]", description: Of the goal.}
