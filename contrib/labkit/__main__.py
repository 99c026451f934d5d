"""The entry point of contrib/lab, and of the first process in a lab."""

import os
import sys

sys.path[0] = os.path.dirname(sys.path[0])

if sys.argv[1:2] == ["init"]:
    from labkit import init
    from labkit.layout import Layout
    from labkit.sandbox import Sandbox

    layout = Layout(sys.argv[2])
    init.become(layout, Sandbox(layout).cgroups)
else:
    from labkit import cli

    sys.exit(cli.main())
