constants:
  gain:
    value: 1.825
    range: [1.4, 2.6]
    description: Trolley acceleration per unit action.
  tau:
    value: 0.2231
    range: [0.18, 0.28]
    description: Drive lag plus sampling delay.
  wp:
    value: 1.478
    range: [1.1, 1.6]
    description: Frequency of the slow poles.
  zp:
    value: 0.629
    range: [0.5, 0.85]
    description: Damping of the slow pair.
  dq:
    value: 5.5
    range: [2.5, 7.0]
    description: Rise of the squared swing frequency.
  comp:
    value: 4.58
    range: [2.5, 7.0]
    description: Trolley acceleration per radian from the load.
  vmax:
    value: 2.191
    range: [1.6, 2.7]
    description: Speed limit.
  soft:
    value: 0.0297
    range: [0.0, 0.1]
    description: Softening of the position gain with distance, to leave room for braking.
variables:
  to_target: {value: 'state[0]', description: Metres from the trolley to the target. Positive if the target is to the 
      right.}
  speed: {value: 'state[1]', description: 'Of the trolley, in metres a second. Positive is to the right.'}
  angle: {value: 'state[2]', description: 'Of the rope from the vertical, in radians. Positive if the load is to the right
      of the trolley.'}
  spin: {value: 'state[3]', description: 'The rate of that angle, in radians a second.'}
  rope: {value: 'state[4]', description: Its length in metres.}
  position: {value: 'state[5]', description: 'Of the trolley, in metres from the middle of the rail.'}
  wn:
    value: (9.81+comp)/rope
    description: Squared free swing frequency.
    range: [2.16, 6.88]
  q:
    value: wn+dq
    description: Squared frequency of the fast pair.
    range: [6.66, 11.38]
  c2:
    value: wp*(0.88+2*zp)
    description: Slow cubic, second-order coefficient.
    range: [3.036, 3.036]
  c1:
    value: wp*wp*(1+1.76*zp)
    description: Slow cubic, first-order coefficient.
    range: [4.117, 4.117]
  c0:
    value: 0.88*wp**3
    description: Slow cubic, constant.
    range: [2.313, 2.313]
  f:
    value: max(0.7, 1/tau-c2)
    description: Damping left for the fast pair.
    range: [1.408, 1.408]
  k1:
    value: tau*c0*q*rope/9.81
    description: Position gain.
    range: [1.26, 2.34]
  k2:
    value: tau*(c1*q+c0*f)*rope/9.81
    description: Speed gain.
    range: [2.39, 4.66]
  k3:
    value: rope*(tau*(c2*q+c1*f+c0)-wn-k1)
    description: Angle gain.
    range: [3.0, 12.4]
  k4:
    value: rope*(tau*(dq+c2*f+c1)-k2)
    description: Spin gain.
    range: [-11.7, 1.1]
situations:
  rail_guard:
    description: Brake fully if the rail's end is within stopping distance.
    when: position*speed > 0 and abs(position) + 0.3*abs(speed) + speed*speed/3.2 > 7.8
    action: [-sign(speed)]
  fast_poles:
    description: Stiff state feedback with a softened, speed-limited approach.
    when: otherwise
    action: ['clip((clip(k1*to_target/(1+soft*abs(to_target)), -k2*vmax, k2*vmax) - k2*speed + k3*angle + k4*spin)/gain, -1,
          1)']
fused_inputs: [wn, q, c2, c1, c0, f, k1, k2, k3, k4]
