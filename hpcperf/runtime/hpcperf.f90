! Marks the phases of a Fortran program for `hpcperf record`, and declares their needs to `hpcperf power daemon`.
! It calls the functions of hpcperf.h, which is compiled as C:
!
!     cc -c -x c hpcperf.h -o hpcperf_c.o
!     gfortran hpcperf.f90 program.f90 hpcperf_c.o
module hpcperf
  use, intrinsic :: iso_c_binding, only: c_char, c_int, c_int64_t, c_null_char
  implicit none
  private
  public :: hpcperf_phase_begin, hpcperf_phase_end, hpcperf_iteration, hpcperf_needs

  integer, parameter, public :: hpcperf_full = iachar('f'), hpcperf_low = iachar('l'), hpcperf_unused = iachar('u')

  interface
    subroutine begin_in_c(name) bind(c, name='hpcperf_phase_begin')
      import :: c_char
      character(kind=c_char), intent(in) :: name(*)
    end subroutine

    subroutine hpcperf_phase_end() bind(c, name='hpcperf_phase_end')
    end subroutine

    subroutine iteration_in_c(number) bind(c, name='hpcperf_iteration')
      import :: c_int64_t
      integer(c_int64_t), value :: number
    end subroutine

    subroutine needs_in_c(cpu, memory, network, disk, gpu) bind(c, name='hpcperf_needs')
      import :: c_int
      integer(c_int), value :: cpu, memory, network, disk, gpu
    end subroutine
  end interface

contains

  subroutine hpcperf_phase_begin(name)
    character(*), intent(in) :: name
    call begin_in_c(trim(name) // c_null_char)
  end subroutine

  ! The main loop's pass from now on; below 0 once the loop is over.
  subroutine hpcperf_iteration(number)
    integer, intent(in) :: number
    call iteration_in_c(int(number, c_int64_t))
  end subroutine

  ! What the process needs until its phase ends. A need that is not given stays as it is.
  subroutine hpcperf_needs(cpu, memory, network, disk, gpu)
    integer, intent(in), optional :: cpu, memory, network, disk, gpu
    call needs_in_c(level(cpu), level(memory), level(network), level(disk), level(gpu))
  end subroutine

  integer(c_int) function level(need)
    integer, intent(in), optional :: need
    level = 0
    if (present(need)) level = int(need, c_int)
  end function

end module
