# Fourier transforms along each axis, of odd and even length, with each normalization.
cases:
  - name: of complex values
    dtype: complex128
    inputs: {z: {shape: [3, 4, 5]}}
    graph: f(z, axis=axis, norm=norm)
    sweep: {f: [fft, ifft, irfft], axis: [0, 1, -1], norm: [backward, ortho]}
  - name: of real values
    inputs: {x: {shape: [3, 4, 17]}}
    graph: rfft(x, axis=axis, norm=norm)
    sweep: {axis: [0, 1, -1], norm: [backward, forward]}
  - name: two axes of complex values
    dtype: complex128
    inputs: {z: {shape: [3, 4, 5]}}
    graph: f(z, axes=axes)
    sweep: {f: [fft2, ifft2, irfft2], axes: [[0, 1], [2, 0]]}
  - {name: two axes of real values, inputs: {x: {shape: [3, 4, 5]}}, graph: "rfft2(x, axes=axes)", sweep: {axes: [[0, 1], [2, 0]]}}
