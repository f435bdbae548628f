ifeq ($(CUDA_VER),)
  $(error CUDA_VER is not set)
endif

.PHONY: obj
obj: libparser.so host

libparser.so: parser.c count.h
	$(CC) -shared -fPIC -o $@ parser.c

count.h: counter
	./counter >$@

counter: counter.c
host: host.c | libparser.so
