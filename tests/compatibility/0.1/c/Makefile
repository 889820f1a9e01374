CFLAGS ?= -O2
STRICT := -std=c99 -pedantic -Wall -Wextra -Werror

.PHONY: check clean

runner: runner.c backproof.h
	$(CC) $(STRICT) $(CFLAGS) -o $@ runner.c -lm

check: runner
	backproof check cmd:./runner --baseline baseline.toml

clean:
	rm -f runner
