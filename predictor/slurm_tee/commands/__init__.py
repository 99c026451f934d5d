"""One module for each subcommand of stee.

A module's docstring is its help. It has `configure(parser)`, which adds its arguments, and
`run(args)`, which returns the exit status. Heavy imports belong inside `run`.
"""
