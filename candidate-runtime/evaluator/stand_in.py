# This is not the program, but parlatory's stand-in for it. The program runs in a jail of its own.
# It binds no name, so that all of the namespace is the program's.
__import__("sys").path.extend({"/broker-code", "/helper-code"} - {*__import__("sys").path})
__import__("wrap_module").stand_in()
