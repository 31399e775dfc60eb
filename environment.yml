name: hpcperf
channels:
  - conda-forge
dependencies:
  - python>=3.11
  - click
  - dask
  - datashader
  - distributed
  - fsspec
  - google-crc32c
  - holoviews
  - lark
  - msgspec
  - numba
  - numcodecs
  - numpy
  - openpyxl
  - pandas
  - panel>=1.9
  - pyarrow
  - python-dateutil
  - rich
  - scikit-learn
  - scipy
  - xarray
  - zarr>=3.1
  - pip
  - pip:
      - --editable .
