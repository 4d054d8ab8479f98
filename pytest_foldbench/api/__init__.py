"""The Python entry points. Like the plugin and the command line, they get the active registry and pass it down."""
