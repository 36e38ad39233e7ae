// Python, linked so that it runs under ROCm 7's dynamic loader and finds that runtime's libraries.
extern "C" int Py_BytesMain(int argc, char **argv);

int main(int argc, char **argv) { return Py_BytesMain(argc, argv); }
