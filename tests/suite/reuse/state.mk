include Makefile

SET_UP = :

all: same-state
same-state:
	bash show-state > plain.txt
	$(SET_UP); bash show-state > changed.txt
	cmp plain.txt changed.txt
