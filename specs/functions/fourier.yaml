# Fourier transforms. The real ones treat the first bin, and the last of an even length, apart from the others.
order: 2
cases:
  - {name: fft, dtype: complex128, inputs: {z: {shape: [2, 6]}}, graph: "fft(z), fft(z, 3, 0, 'ortho')"}
  - {name: fft_of_real, inputs: {x: {shape: [2, 6]}}, graph: "fft(x), ifft(x, 5)"}
  - {name: ifft, dtype: complex128, inputs: {z: {shape: [2, 7]}}, graph: "ifft(z), ifft(z, n=4, norm='forward')"}
  - {name: rfft, sweep: {n: [4, 7, 10]}, inputs: {x: {shape: [2, 7]}}, graph: "rfft(x, n)"}
  - {name: irfft, dtype: complex128, sweep: {n: [4, 7, 10]}, inputs: {z: {shape: [2, 4]}}, graph: "irfft(z, n)"}
  - {name: fft2, dtype: complex128, inputs: {z: {shape: [2, 3, 4]}}, graph: "fft2(z)"}
  - {name: ifft2, dtype: complex128, inputs: {z: {shape: [2, 3, 4]}}, graph: "ifft2(z, (3, 3), (2, 0), 'ortho')"}
  - {name: rfft2, inputs: {x: {shape: [2, 3, 4]}}, graph: "rfft2(x), rfft2(x, s=(4, 3), dim=(0, 1))"}
  - {name: irfft2, dtype: complex128, inputs: {z: {shape: [2, 4, 3]}}, graph: "irfft2(z), irfft2(z, s=(3, 5))"}
  - name: convolution_by_fft
    inputs: {x: {shape: [2, 8]}, k: {shape: [8]}}
    graph: torch.fft.irfft(torch.fft.rfft(x, n=16) * torch.fft.rfft(k, n=16), n=16)[..., :8]
