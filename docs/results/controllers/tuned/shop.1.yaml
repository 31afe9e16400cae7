constants:
  level:
    value: 16.6
    range: [15.3, 17.8]
    description: Typical daily demand without promotion.
  trust:
    value: 0.522
    range: [0.4, 0.85]
    description: Weight on recent demand.
  lift:
    value: 0.741
    range: [0.55, 1.1]
    description: Relative extra demand in a promotion.
  noise:
    value: 0.337
    range: [0.3, 0.52]
    description: Scale of forecast error.
  waste:
    value: 1.218
    range: [1.0, 2.0]
    description: Cost per unit expected to expire.
  saving:
    value: 1.343
    range: [0.9, 2.6]
    description: Half the value of avoiding the next delivery.
  rhythm:
    value: 0.606
    range: [0.0, 1.3]
    description: Extra saving on Monday, Thursday and Saturday orders.
variables:
  old: {value: 'state[0]', description: Units that are thrown away tonight if unsold.}
  middle: {value: 'state[1]', description: Units that keep until tomorrow night.}
  fresh: {value: 'state[2]', description: Units that arrived this morning.}
  arriving: {value: 'state[3]', description: Units that arrive tomorrow morning.}
  weekday: {value: 'state[4]', description: '0 is Monday, and 6 is Sunday.'}
  recent_demand: {value: 'state[5]', description: 'A moving average of daily demand, over about a week.'}
  promotion_tomorrow: {value: 'state[6]', description: '1 if there is one tomorrow, else 0.'}
  promotion_after: {value: 'state[7]', description: '1 if there is one on the day after tomorrow, else 0.'}
  base:
    value: level + trust * (recent_demand * (0.91 if weekday == 6 else 1.04 if (weekday >= 2 and weekday <= 4) else 
      0.98) - 17.7)
    description: Demand level with the weekly ripple removed.
    range: [12.43, 22.12]
  e0:
    value: base * (1.4 if fresh >= (48 if (weekday == 4 or weekday == 5) else 42) else 1.03) * (1.38 if weekday == 4 
      else 1.52 if weekday == 5 else 0.62 if weekday == 6 else 1 if weekday == 3 else 0.87 if weekday == 2 else 0.8) - 
      old
    description: Today's demand beyond the oldest stock.
    range: [-36.0, 37.0]
  x:
    value: max(0, middle + fresh - (e0 + sqrt(e0*e0 + 14)) / 2) - base * (1 + lift * promotion_tomorrow) * (1.38 if 
      weekday == 3 else 1.52 if weekday == 4 else 0.62 if weekday == 5 else 1 if weekday == 2 else 0.87 if weekday == 1 
      else 0.8)
    description: Shelf stock left after tomorrow's demand, negative if it eats into the arrival.
    range: [-48.0, 88.0]
  y:
    value: arriving + (fresh + x - sqrt((fresh - x)**2 + min(20, 2 * middle))) / 2
    description: Net stock on the delivery morning after expiry.
    range: [-23.0, 96.0]
  g1:
    value: base * (1 + lift * promotion_after) * (1.38 if weekday == 2 else 1.52 if weekday == 3 else 0.62 if weekday ==
      4 else 1 if weekday == 1 else 0.87 if weekday == 0 else 0.8) - (y + 0.000137) / (1 - exp(-(y + 0.000137) / 2.5))
    description: Uncovered demand on the delivery day.
    range: [-88.0, 46.0]
  g2:
    value: max(g1, 1 - arriving) + 1.06 * base * (1.38 if weekday == 1 else 1.52 if weekday == 2 else 0.62 if weekday ==
      3 else 1 if weekday == 0 else 0.87 if weekday == 6 else 0.8)
    description: Uncovered demand over two days.
    range: [-38.0, 74.0]
  g3:
    value: max(g2, 0) + 0.000137 + 1.06 * base * (1.38 if weekday == 0 else 1.52 if weekday == 1 else 0.62 if weekday ==
      2 else 1 if weekday == 6 else 0.87 if weekday == 5 else 0.8)
    description: Demand that the order can serve in its life.
    range: [9.0, 86.3]
  s:
    value: noise * sqrt(max(9, g1 + max(0, y) + 0.075 * (g1 + max(0, y) + 1)**2 + base * (1 + 0.6 * promotion_tomorrow) 
      * (5.5 if (weekday == 4 or weekday == 5) else 4) * (0.5 + 0.5 * tanh((y - 2) / 7))))
    description: Smoothing of shortage, from delivery day variance and carried stock variance.
    range: [1.86, 7.35]
  u:
    value: sqrt(s*s + noise*noise * 2.9 * max(8, g3 - g1))
    description: Smoothing of waste.
    range: [4.07, 8.61]
  k:
    value: saving + rhythm * (weekday == 0 or weekday == 3 or weekday == 5)
    description: Weight on avoiding the next delivery.
    range: [1.7, 2.3]
situations:
  least_cost:
    description: Choose the order with the least expected cost, leaning to the weekly timetable.
    when: otherwise
    action: [-1.8*g1/(1-exp(-g1/s)) + waste*g3/(1-exp(g3/u)) + k*tanh((-4-g2)/9), -4 - 1.8*(g1-6)/(1-exp((6-g1)/s)) - 
          waste*(6-g3)/(1-exp((g3-6)/u)) + k*tanh((2-g2)/9), -4 - 1.8*(g1-12)/(1-exp((12-g1)/s)) - 
          waste*(12-g3)/(1-exp((g3-12)/u)) + k*tanh((8-g2)/9), -4 - 1.8*(g1-18)/(1-exp((18-g1)/s)) - 
          waste*(18-g3)/(1-exp((g3-18)/u)) + k*tanh((14-g2)/9), -4 - 1.8*(g1-24)/(1-exp((24-g1)/s)) - 
          waste*(24-g3)/(1-exp((g3-24)/u)) + k*tanh((20-g2)/9), -4 - 1.8*(g1-30)/(1-exp((30-g1)/s)) - 
          waste*(30-g3)/(1-exp((g3-30)/u)) + k*tanh((26-g2)/9), -4 - 1.8*(g1-36)/(1-exp((36-g1)/s)) - 
          waste*(36-g3)/(1-exp((g3-36)/u)) + k*tanh((32-g2)/9), -4 - 1.8*(g1-42)/(1-exp((42-g1)/s)) - 
          waste*(42-g3)/(1-exp((g3-42)/u)) + k*tanh((38-g2)/9), -4 - 1.8*(g1-48)/(1-exp((48-g1)/s)) - 
          waste*(48-g3)/(1-exp((g3-48)/u)) + k*tanh((44-g2)/9)]
fused_inputs: [base, e0, x, y, g1, g2, g3, s, u, k]
