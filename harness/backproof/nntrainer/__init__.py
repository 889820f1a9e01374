"""nntrainer's golden files: a model in `.ini`, and its recorded training steps in `.info`."""
