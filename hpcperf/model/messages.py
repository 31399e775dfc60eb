"""The kinds of message records, as the analyses and their kernels number them."""

#: In the order of MESSAGE_KINDS.
SEND, RECEIVE, COLLECTIVE = range(3)
#: Records that cannot be matched: with no known peer or communicator, or the end of a non-blocking collective.
UNUSABLE = 3
#: How a collective's data flows, which decides who has to wait for whom.
BARRIER, N_TO_N, ONE_TO_N, N_TO_ONE, OTHER = range(5)
