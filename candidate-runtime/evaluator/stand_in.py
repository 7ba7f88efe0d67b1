# This is not the program, but parlatory's stand-in for it. The program runs in a jail of its own.
# It binds no name, so that all of the namespace is the program's.
__import__("site").addsitedir("/broker-code")
__import__("site").addsitedir("/helper-code")
__import__("wrap_module").stand_in()
