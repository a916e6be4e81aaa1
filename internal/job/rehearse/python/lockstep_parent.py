"""`serialize rehearse` runs this once for each hash seed."""

from lockstep_rehearsal import parent

parent.main()
