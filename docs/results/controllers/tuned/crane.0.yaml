constants:
  c0:
    value: 2.881
    range: [2.0, 3.3]
    description: Constant polynomial coefficient in travel.
  t:
    value: 2.061
    range: [1.8, 2.35]
    description: Mean response time in travel.
  c2:
    value: 5.558
    range: [4.6, 6.2]
    description: Second-order coefficient in travel.
  c3:
    value: 3.154
    range: [2.6, 3.8]
    description: Third-order coefficient in travel.
  fast:
    value: 1.008
    range: [0.2, 1.3]
    description: How far the poles speed up near the target.
  zone:
    value: 0.97
    range: [0.4, 2.0]
    description: Width of the blend.
  pull:
    value: 0.0163
    range: [0.0, 0.04]
    description: Extra force toward the target.
variables:
  to_target: {value: 'state[0]', description: Metres from the trolley to the target. Positive if the target is to the 
      right.}
  speed: {value: 'state[1]', description: 'Of the trolley, in metres a second. Positive is to the right.'}
  angle: {value: 'state[2]', description: 'Of the rope from the vertical, in radians. Positive if the load is to the right
      of the trolley.'}
  spin: {value: 'state[3]', description: 'The rate of that angle, in radians a second.'}
  rope: {value: 'state[4]', description: Its length in metres.}
  near:
    value: fast*exp(-(to_target*to_target+speed*speed)/(zone*zone))
    description: Weight of the faster poles.
    range: [0.0, 0.8]
  w2:
    value: 9.81/rope
    description: Squared pendulum frequency.
    range: [1.41, 2.95]
  k1:
    value: (c0+1.4*near)/w2
    description: Position gain.
    range: [0.88, 2.63]
  k2:
    value: (T-0.27*near)*k1
    description: Speed gain.
    range: [1.81, 4.82]
  k3:
    value: rope*(c2+1.1*near-k1-1.5*w2)
    description: Angle gain.
    range: [0.0, 9.9]
  k4:
    value: rope*(c3+0.55*near-k2-0.375*w2)
    description: Spin gain.
    range: [-12.2, 0.8]
situations:
  blend poles:
    description: State feedback that stiffens as the load arrives.
    when: otherwise
    action: ['clip((k1*clip(to_target,-6.2,6.2)-k2*speed+k3*angle+k4*spin)/2.7+pull*tanh(to_target/0.1),-1,1)']
fused_inputs: [near, w2, k1, k2, k3, k4]
