"""The adaptive method, fitted to a user's problem. With no such settings it is left as it is.

`settings` reads and checks the options for each parameter, and `units` maps the parameters to the
vector that the method searches. `evidence` brings in evaluations that it did not ask for, and
`queue` plans ahead for workers. `transform` puts them round the method, and `problem` chooses it.
"""
