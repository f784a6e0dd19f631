// A library that presents itself as the driver and the NVRTC of CUDA 12.4.

extern "C" int cuDriverGetVersion(int* version) {
  *version = 12040;
  return 0;
}

extern "C" int nvrtcVersion(int* major, int* minor) {
  *major = 12;
  *minor = 4;
  return 0;
}
