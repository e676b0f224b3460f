"""Scripted, stateless teacher policies.

Because they are stateless, they can label any state of any run, which yields recovery data. They aim by the memory's
boxes, so their labels use no information that a token policy lacks.
"""
