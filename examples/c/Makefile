CFLAGS ?= -O2
STRICT := -std=c99 -pedantic -Wall -Wextra -Werror
FEATURES := case.broadcast,case.empty,case.shared,case.views

.PHONY: check clean

runner: runner.c backproof.h
	$(CC) $(STRICT) $(CFLAGS) -o $@ runner.c -lm

check: runner
	backproof check cmd:./runner --baseline baseline.toml --option features=$(FEATURES)

clean:
	rm -f runner
