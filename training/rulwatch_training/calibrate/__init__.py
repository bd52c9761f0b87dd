"""Making intervals hold as often as they claim, judged on engines that a network never saw."""
