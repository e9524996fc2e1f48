refinement:
  reach: 5.0
  alpha: 0.1
  beta: 0.1
  outside: margin
