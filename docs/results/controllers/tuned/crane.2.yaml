constants:
  tau:
    value: 0.2301
    range: [0.2, 0.31]
    description: Effective drive lag in seconds.
  drive:
    value: 2.319
    range: [1.5, 2.4]
    description: Trolley acceleration per unit action.
  mu:
    value: 0.625
    range: [0.3, 0.7]
    description: Load to trolley mass ratio.
  w1:
    value: 2.31
    range: [1.6, 2.7]
    description: Squared frequency of the slow pole pair.
  dw:
    value: 3.98
    range: [2.8, 5.5]
    description: Rise in the squared swing frequency.
  knee:
    value: 2.14
    range: [1.3, 3.5]
    description: Distance at which the braking curve begins.
variables:
  to_target: {value: 'state[0]', description: Metres from the trolley to the target. Positive if the target is to the 
      right.}
  speed: {value: 'state[1]', description: 'Of the trolley, in metres a second. Positive is to the right.'}
  angle: {value: 'state[2]', description: 'Of the rope from the vertical, in radians. Positive if the load is to the right
      of the trolley.'}
  spin: {value: 'state[3]', description: 'The rate of that angle, in radians a second.'}
  rope: {value: 'state[4]', description: Its length in metres.}
  om:
    value: (1+mu)*9.81/rope
    description: Squared natural swing frequency.
    range: [2.31, 4.67]
  w2:
    value: om + dw
    description: Squared frequency of the fast pair.
    range: [6.41, 8.77]
  q2:
    value: w1 + w2 + 0.1404/(tau*tau)
    description: Quartic's second coefficient.
    range: [10.95, 13.3]
  q1:
    value: (0.39*w2 + 0.36*w1)/tau
    description: Quartic's first coefficient.
    range: [13.57, 17.4]
  k0:
    value: 0.25*w1*w2
    description: Position gain.
    range: [3.37, 4.6]
  k1:
    value: tau*w1*w2 + 0.25*q1
    description: Speed gain.
    range: [6.63, 8.77]
  k2:
    value: tau*q1 + 0.25*q2 - om
    description: Angle gain.
    range: [2.83, 3.68]
  k3:
    value: tau*(q2 - om) + 0.1875/tau
    description: Spin gain.
    range: [2.854, 2.854]
  err:
    value: to_target - rope*angle
    description: Distance from load to target.
    range: [-13.43, 13.53]
  shaped:
    value: sign(err)*min(abs(err), sqrt(knee*max(2*abs(err) - knee, knee)))
    description: Distance compressed for braking.
    range: [-7.21, 7.24]
situations:
  stiff feedback:
    description: Follow the braking curve and hold the load with high gains.
    when: otherwise
    action: ['clip(rope/drive*((k0*shaped - k1*(speed + rope*spin))/9.81 + k2*angle + k3*spin), -1, 1)']
fused_inputs: [om, w2, q2, q1, k0, k1, k2, k3, err, shaped]
