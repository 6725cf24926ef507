include Makefile

table.inc: table.txt
	mkdir unsorted
	cp -p parts/* unsorted
	bash move-folder
	test ! -e unsorted -a ! -e stage
	tools/inner/add-up > $@
