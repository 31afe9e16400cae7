constants:
  trust:
    value: 0.78
    range: [0.55, 1.0]
    description: Weight of recent demand against the long-run mean.
  lift:
    value: 0.85
    range: [0.55, 1.25]
    description: Extra demand share on a promotion.
  third:
    value: 0.5
    range: [0.2, 0.8]
    description: Share of third-day demand bought as a buffer.
  safety:
    value: -3.0
    range: [-8.0, 3.0]
    description: Fixed addition to each batch.
  trigger:
    value: 0.2
    range: [0.0, 0.5]
    description: Margin over delivery-day demand needed to skip an order.
variables:
  old: {value: 'state[0]', description: Units that are thrown away tonight if unsold.}
  middle: {value: 'state[1]', description: Units that keep until tomorrow night.}
  fresh: {value: 'state[2]', description: Units that arrived this morning.}
  arriving: {value: 'state[3]', description: Units that arrive tomorrow morning.}
  weekday: {value: 'state[4]', description: '0 is Monday, and 6 is Sunday.'}
  recent_demand: {value: 'state[5]', description: 'A moving average of daily demand, over about a week.'}
  promotion_tomorrow: {value: 'state[6]', description: '1 if there is one tomorrow, else 0.'}
  promotion_after: {value: 'state[7]', description: '1 if there is one on the day after tomorrow, else 0.'}
  level:
    value: 0.94*(trust*recent_demand/(1.08 if weekday==6 else 0.96 if (weekday>=2 and weekday<=4) else 
      1.01)+(1-trust)*17.5)
    description: Ordinary daily demand without the weekly cycle.
    range: [11.4, 30.5]
  d0:
    value: 1.08*level*(1.4 if (weekday==4 or weekday==5) else 0.65 if weekday==6 else 1.04 if weekday==3 else 0.89 if 
      weekday==2 else 0.81)
    description: Demand today.
    range: [8.2, 44.5]
  d1:
    value: level*(1+lift*promotion_tomorrow)*(1.4 if (weekday==3 or weekday==4) else 0.65 if weekday==5 else 1.04 if 
      weekday==2 else 0.89 if weekday==1 else 0.81)
    description: Demand tomorrow.
    range: [7.8, 55.5]
  d2:
    value: level*(1+lift*promotion_after)*(1.4 if (weekday==2 or weekday==3) else 0.65 if weekday==4 else 1.04 if 
      weekday==1 else 0.89 if weekday==0 else 0.81)
    description: Demand on the delivery day.
    range: [7.8, 57.3]
  d3:
    value: level*(1.4 if (weekday==1 or weekday==2) else 0.65 if weekday==3 else 1.04 if weekday==0 else 0.89 if 
      weekday==6 else 0.81)
    description: Demand on the day after delivery.
    range: [7.6, 42.7]
  d4:
    value: level*(1.4 if weekday<=1 else 0.65 if weekday==2 else 1.04 if weekday==6 else 0.89 if weekday==5 else 0.81)
    description: Demand on the last shelf day.
    range: [7.9, 42.8]
  draw:
    value: d1+fresh-max(0,middle+fresh-(d0-old)/(1-exp((old-d0)/(0.5+0.12*d0))))
    description: Demand that falls on fresh and arriving units by tomorrow night.
    range: [-40.0, 67.0]
  position:
    value: arriving+fresh-draw/(1-exp(-draw/(1+0.11*d1)))
    description: Expected stock left on the delivery morning.
    range: [-29.0, 96.0]
  carry:
    value: position/(1-exp(-position/(0.6+0.1*d1)))
    description: The same stock, smoothly floored at zero.
    range: [0.0, 96.0]
situations:
  covered:
    description: Stock covers the delivery day with a margin.
    when: carry>=d2+trigger*(d2+level)/2
    action: ['0']
  batch:
    description: Buy for two days and part of the third.
    when: otherwise
    action: ['clip((d2+d3+third*d4+safety-min(carry,arriving+d2))/6,2,8)']
fused_inputs: [level, d0, d1, d2, d3, d4, draw, position, carry]
