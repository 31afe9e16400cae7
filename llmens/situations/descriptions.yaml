CartPole: >-
  The agent balances a pole that is hinged on top of a cart, which runs along a straight track. It has 2 actions: push
  the cart left, or push it right. Every step pays 1. The episode ends when the pole leans more than 12 degrees, when
  the cart runs off either end of the track, or at the time limit. The goal is to keep the pole upright for as long as
  possible.
Acrobot: >-
  The agent swings a chain of two links that hangs from a fixed pivot; only the joint between the links has a motor. It
  has 3 actions: turn that joint one way, leave it free, or turn it the other way. Every step costs 1, except the one
  that reaches the goal. The episode ends when the free end rises above a line one link's length over the pivot, or
  after 500 steps. The goal is to build up swing and reach the line in as few steps as possible.
MountainCar: >-
  The agent drives a car that starts at the bottom of a valley and is too weak to climb straight out. It has 3 actions:
  accelerate left, coast, or accelerate right. Every step costs 1. The episode ends when the car reaches the flag on
  top of the right hill, or after 200 steps. The goal is to gather momentum by rocking between the two slopes and reach
  the flag in as few steps as possible.
LunarLander: >-
  The agent flies a two-legged lander from the top of the screen down to a flat pad between two flags. It has 4
  actions: do nothing, fire the left steering engine, fire the main engine, or fire the right steering engine. It gains
  reward by nearing the pad, slowing down, staying level and putting each leg on the ground, and pays a little for
  fuel; coming to rest pays 100, and crashing or flying off the side costs 100. The episode ends in one of those ways,
  or after 1,000 steps. The goal is a soft, upright landing on the pad.
BattleZone: >-
  The agent drives a tank across a plain, seen from just behind the tank, while a radar at the top of the screen shows
  enemies all around. It has 18 actions: stand still or steer in eight directions (forwards, backwards, turning), each
  with or without firing the cannon. Destroying an enemy tank pays 1,000 points, and fighters, supertanks and flying
  saucers pay more. Being hit costs one of 5 lives, and the episode ends when none is left. The goal is to find and
  destroy as many enemies as possible while dodging their shots.
Boxing: >-
  The agent is the white boxer, fighting a black boxer in a square ring seen from above. It has 18 actions: stand still
  or move in eight directions, each with or without a punch. A punch that lands on the opponent's head pays 1 point
  from long range and 2 from close up, and each punch taken costs the same. The episode ends after two minutes on the
  clock, or when either boxer reaches 100 points. The goal is to land more punches than the opponent does.
Breakout: >-
  The agent slides a paddle along the bottom of the screen to bounce a ball into a wall of six rows of bricks. It has 4
  actions: do nothing, serve the ball, move right, or move left. Each brick that the ball breaks pays 1, 4 or 7 points,
  the higher rows paying more. Missing the ball costs one of 5 lives, after which it must be served again, and the
  episode ends when none is left. The goal is to break as many bricks as possible.
ChopperCommand: >-
  The agent flies a helicopter over a desert that scrolls sideways, guarding a convoy of trucks from enemy jets and
  helicopters; a scanner at the bottom shows those out of sight. It has 18 actions: hover or fly in eight directions,
  each with or without firing. Shooting down a helicopter pays 100 points and a jet 200, and clearing a wave pays a
  bonus for each surviving truck. A hit or a collision costs one of 3 lives, and the episode ends when none is left.
  The goal is to destroy wave after wave while keeping the trucks safe.
CrazyClimber: >-
  The agent climbs the outside of a skyscraper hand over hand, holding on to open windows. It has 9 actions: do nothing
  or push the stick in one of eight directions; it climbs by alternating up and down, and shifts sideways with left and
  right. Each floor climbed pays points, and reaching the helicopter on the roof pays a bonus. Closing windows and
  falling objects can knock the climber off, which costs one of 5 lives, and the episode ends when none is left. The
  goal is to climb as high as possible, building after building.
DemonAttack: >-
  The agent moves a laser cannon along the ground while waves of winged demons hover above it and drop shots; in later
  waves they split in two and dive. It has 6 actions: stay, move right or move left, each with or without firing
  upwards. Each demon destroyed pays points, more in later waves. Being hit costs a life, a wave survived without a hit
  earns one, and the episode ends when none is left. The goal is to shoot as many demons as possible while dodging
  their fire.
Frostbite: >-
  The agent jumps between four rows of ice floes that drift across an arctic sea, and each landing on white ice adds a
  block to an igloo on the shore. It has 18 actions: stand still or move in eight directions (walking sideways, jumping
  up or down a row), each with or without the button that reverses the floe's drift. White floes and fish pay points,
  and entering the finished igloo pays a bonus. Falling into the water, which birds, crabs and clams can cause, being
  caught by the bear, or the temperature reaching zero costs a life, and the episode ends when none is left. The goal
  is to finish and enter one igloo after another.
Gopher: >-
  The agent is a farmer with a shovel, guarding three carrots from a gopher that tunnels under the garden and digs up
  to the surface. It has 8 actions: stand, walk right, walk left or push up, each with or without swinging the shovel.
  Filling a part of a hole pays 20 points, and hitting the gopher as it comes out pays 100. A gopher that gets out
  steals a carrot, and the episode ends when all the carrots are gone. The goal is to keep the carrots for as long as
  possible by filling holes and hitting the gopher.
Krull: >-
  The agent is a prince who must rescue a princess, in scenes that follow one another: fighting off attackers at the
  wedding, riding across the desert to pick up weapons, crossing a giant spider's web, and breaking through the wall of
  the Beast's fortress with a throwing blade. It has 18 actions: stand still or move in eight directions, each with or
  without the button, which strikes, picks up, jumps or throws as the scene requires. Defeating attackers and getting
  on through the scenes pay points. Being caught or hit costs a life, and the episode ends when none is left. The goal
  is to free the princess and score as much as possible.
KungFuMaster: >-
  The agent is a martial artist who walks along the floors of a temple, seen from the side, while henchmen, knife
  throwers and other hazards come from the left and the right. It has 14 actions: standing, walking, jumping and
  crouching, and kicks and punches to either side. Each enemy defeated pays points, and the guardian at the end of a
  floor pays most. Being grabbed or struck drains energy; running out of energy or time costs a life, and the episode
  ends when none is left. The goal is to fight through all five floors and rescue the princess.
MsPacman: >-
  The agent steers Ms. Pac-Man through a maze full of pellets while four ghosts chase her. It has 9 actions: leave the
  stick alone or push it in one of eight directions. A pellet pays 10 points and fruit 100 or more; each of the four
  power pills pays 50 and turns the ghosts blue for a few seconds, during which eating them pays 200, 400, 800 and
  1,600. Touching a ghost that is not blue costs one of 3 lives, and the episode ends when none is left. The goal is to
  clear maze after maze and score as much as possible.
Qbert: >-
  The agent hops around a pyramid of 21 cubes, and each cube's top changes colour when it is landed on. It has 6
  actions: a hop along each of the four diagonals, and two that do nothing. Turning a cube to the target colour pays 25
  points; finishing the pyramid, catching green things, and luring the snake over the edge by escaping on a flying disc
  pay more. Touching the snake or a harmful ball, or hopping off the pyramid, costs one of 4 lives, and the episode
  ends when none is left. The goal is to recolour one pyramid after another.
UpNDown: >-
  The agent drives a buggy along narrow roads that zigzag up and down hills, among other vehicles, with coloured flags
  lying on the way. It has 6 actions: keep going, speed up, or slow down and reverse, each with or without a jump.
  Driving on, collecting a flag and landing on top of another vehicle pay points. Running into a vehicle or jumping off
  the road costs one of 5 lives, and the episode ends when none is left. The goal is to collect all the flags of each
  round and score as much as possible.
