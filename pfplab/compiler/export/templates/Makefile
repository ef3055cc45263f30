# To cross-compile, name the compiler: make CC=aarch64-linux-gnu-gcc
CFLAGS ?= -O2 -Wall
MODEL = pfp_model.c pfp_model.h internal.h @@model_files
LINK = $(CC) $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) -o $@ $(filter %.c %.o,$^) -lm

all: libpfp_model.so selftest bench

libpfp_model.so: $(MODEL)
	$(LINK) -shared -fPIC

selftest: selftest.c reference.bin $(MODEL)
	$(LINK)

bench: bench.c reference.bin twin.o twin.bin $(MODEL)
	$(LINK)

clean:
	rm -f libpfp_model.so selftest bench

.PHONY: all clean
