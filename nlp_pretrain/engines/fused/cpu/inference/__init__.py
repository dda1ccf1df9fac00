"""Running trained layers on the CPU. A kernel loops over blocks of rows that stay in the cache, without the GIL.

workspaces  each thread's buffers
dense       a linear layer, and the argmax of its outputs
windows     the encoder's window layers
scorer      the network that scores a state's transitions
decoding    the parser's and the entity recognizer's greedy search
"""
