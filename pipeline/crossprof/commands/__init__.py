"""One typed function per command, each in a module of its name. `options` describes their signatures."""
