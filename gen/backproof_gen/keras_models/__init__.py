"""Turn a user's Keras model into a case.

Only `loading` chooses Keras's backend. The rest reads a model on whichever backend it lives.
"""
