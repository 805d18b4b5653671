! Calls that only the interposer can serve, from Fortran. MODULE is mpi or mpi_f08.
program client
    use, intrinsic :: iso_c_binding
    use MODULE
    implicit none
    interface
        type(c_ptr) function device_ints(count, value) bind(c)
            import
            integer(c_int), value :: count, value
        end function
        integer(c_int) function device_int_at(ints, index) bind(c)
            import
            type(c_ptr), value :: ints
            integer(c_int), value :: index
        end function
    end interface
    HANDLE(MPI_Datatype) :: absolute
    HANDLE(MPI_Request) :: request
    integer(MPI_ADDRESS_KIND) :: address(1)
    integer, pointer :: sent(:), packed(:)
    type(c_ptr) :: sent_at, packed_at
    integer :: rank, position, error

    call MPI_Init(error)
    call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
    sent_at = device_ints(8, rank + 5)
    packed_at = device_ints(8, -1)
    call c_f_pointer(sent_at, sent, [8])
    call c_f_pointer(packed_at, packed, [8])

    call MPI_Get_address(sent(3), address(1), error)
    call MPI_Type_create_hindexed(1, [2], address, MPI_INTEGER, absolute, error)
    call MPI_Type_commit(absolute, error)
    call MPI_Ibcast(MPI_BOTTOM, 1, absolute, 0, MPI_COMM_WORLD, request, error)
    call MPI_Wait(request, MPI_STATUS_IGNORE, error)
    if (device_int_at(sent_at, 2) /= 5 .or. device_int_at(sent_at, 4) /= rank + 5) stop 1

    position = 4
    call MPI_Pack([7], 1, MPI_INTEGER, packed(1), 32, position, MPI_COMM_WORLD, error)
    if (device_int_at(packed_at, 1) /= 7 .or. device_int_at(packed_at, 2) /= -1) stop 2
    call MPI_Finalize(error)
    print *, 'matched'
end program
