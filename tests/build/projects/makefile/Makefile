blend: main.o libkernel.so
	g++ -o blend main.o -L. -lkernel

libkernel.so: kernel.cu
	/usr/local/cuda/bin/nvcc -O2 -shared -Xcompiler -fPIC -o libkernel.so kernel.cu

main.o: main.cpp
	g++ -O2 -c main.cpp
