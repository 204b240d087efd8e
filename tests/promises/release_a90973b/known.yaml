"growth": {xfail: its slope is 1, when: {dtype: [float64]}}
"left *": {skip: not needed}
---
"wave*": {tolerance: {rtol: 1.0e-4}, allow: [mutates-input]}
